// Models on disk.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "base/check.h"
#include "cnnkit/model_file.h"
#include "io/envelope.h"

namespace cnnkit {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kReadAndWrite = 0666;

void check_call(bool succeeded) {
  if (!succeeded) fail(std::generic_category().message(errno));
}

class File {
 public:
  File(const fs::path& path, int flags, mode_t mode = 0)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC, mode)) {
    check_call(descriptor_ >= 0);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  uint64_t size() const {
    struct stat status{};
    check_call(fstat(descriptor_, &status) == 0);
    check(S_ISREG(status.st_mode), "it is not a regular file");
    return status.st_size;
  }

  /// The first `count` bytes, or all if there are fewer.
  std::string read_start(size_t count) const {
    std::string bytes(count, '\0');
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t got = pread(descriptor_, &bytes[done], count - done, static_cast<off_t>(done));
      check_call(got >= 0 || errno == EINTR);
      if (got == 0) bytes.resize(done);
      if (got > 0) done += got;
    }
    return bytes;
  }

  void write_durably(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      check_call(written >= 0 || errno == EINTR);
      if (written > 0) bytes.remove_prefix(written);
    }
    check_call(fsync(descriptor_) == 0);
  }

 private:
  int descriptor_;
};

/// Writes beside the file and then renames. A link is followed, and permissions are kept.
void replace_file(const fs::path& path, std::string_view bytes) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  check(!exists || S_ISREG(old.st_mode), "it is not a regular file");
  check_call(!exists || access(path.c_str(), W_OK) == 0);
  const fs::path target = exists ? fs::canonical(path) : path;
  const mode_t mode = exists ? old.st_mode & kReadAndWrite : kReadAndWrite;

  const fs::path draft = target.parent_path() / join_text(".cnnkit-", std::random_device()());
  const File file(draft, O_WRONLY | O_CREAT | O_EXCL, mode);
  try {
    // The umask may have taken some away. A file system without permissions refuses, harmlessly.
    if (exists) chmod(draft.c_str(), mode);
    file.write_durably(bytes);
    check_call(rename(draft.c_str(), target.c_str()) == 0);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

/// Has every failure name the file.
template <class Work>
auto attempt(std::string_view action, const fs::path& path, const Work& work) {
  const std::string context = join_text("cannot ", action, " '", path.string(), "': ");
  try {
    return work();
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(context + error.what());
  } catch (const std::bad_alloc&) {
    throw OutOfMemoryError(context + "it does not fit in memory");
  } catch (const std::runtime_error& error) {
    throw Error(context + error.what());
  }
}

}  // namespace

void save_model(const ModelGraph& graph, const fs::path& path) {
  attempt("save", path, [&] { replace_file(path, encode_model(graph)); });
}

ModelGraph load_model(const fs::path& path) {
  return attempt("load", path, [&path] {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const File file(path, O_RDONLY | O_NONBLOCK);
    const uint64_t size = file.size();
    io::check_header(file.read_start(io::kHeaderBytes), size);
    return decode_model(file.read_start(size));
  });
}

}  // namespace cnnkit
