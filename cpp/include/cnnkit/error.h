// The exceptions that the core throws. It never aborts.
#pragma once

#include <stdexcept>

namespace cnnkit {

/// Bad input: the message names the cause and, where there is one, the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A loss or gradient was NaN or infinite. The step that met it changed nothing.
class NonFiniteError : public Error {
 public:
  using Error::Error;
};

/// An allocation failed. The message gives the size that was needed.
class OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

}  // namespace cnnkit
