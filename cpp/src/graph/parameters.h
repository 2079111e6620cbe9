// Options of a node that only the engine sets, as a struct in place of named attributes.
#pragma once

#include <concepts>
#include <memory>

#include "base/check.h"

namespace cnnkit {

/// Nothing, or one immutable struct of any type. Cheap to copy.
class Parameters {
 public:
  Parameters() = default;
  template <class T>
  static Parameters of(T value) {
    Parameters parameters;
    parameters.held_ = std::make_shared<const Holder<T>>(std::move(value));
    return parameters;
  }

  /// Null unless it holds a T.
  template <class T>
  const T* find() const {
    return held_ ? held_->as<T>() : nullptr;
  }
  template <class T>
  const T& get() const {
    const T* found = find<T>();
    check(found != nullptr, "an op lacks the parameters that its kernel takes");
    return *found;
  }

  /// A struct that has no == equals only itself.
  bool operator==(const Parameters& other) const {
    return held_ == other.held_ || (held_ && other.held_ && held_->equals(*other.held_));
  }

 private:
  template <class T>
  struct Holder;

  struct Held {
    virtual ~Held() = default;
    virtual bool equals(const Held& other) const = 0;

    template <class T>
    const T* as() const {
      const auto* holder = dynamic_cast<const Holder<T>*>(this);
      return holder != nullptr ? &holder->value : nullptr;
    }
  };

  template <class T>
  struct Holder final : Held {
    T value;

    explicit Holder(T given) : value(std::move(given)) {}
    bool equals([[maybe_unused]] const Held& other) const override {
      if constexpr (std::equality_comparable<T>) {
        const T* theirs = other.as<T>();
        return theirs != nullptr && *theirs == value;
      }
      return false;
    }
  };

  std::shared_ptr<const Held> held_;
};

}  // namespace cnnkit
