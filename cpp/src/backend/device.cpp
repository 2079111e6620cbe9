#include "backend/device.h"

#include <pthread.h>

#include <atomic>
#include <charconv>

#include "base/check.h"
#include "base/fork.h"
#include "base/settings.h"
#include "cnnkit/config.h"

namespace cnnkit {
namespace {

// A device is the number of a GPU, or one of these.
constexpr int kCpu = -1;
constexpr int kAutomatic = -2;
constexpr int kUnset = -3;

std::atomic<int> requested = kUnset;
std::atomic<bool> allows_tf32 = true;
std::atomic<bool> is_forked = false;

void note_fork() {
  is_forked = true;
  note_settings_changed();
}

GpuInventory usable_gpus() {
  const GpuInventory& inventory = made_once([] {
    GpuInventory found = gpu_inventory();
    if (found.count > 0) pthread_atfork(nullptr, nullptr, note_fork);
    return found;
  });
  if (!is_forked) return inventory;
  return {0,
          "CUDA does not work in a process that was forked after its parent had used it. Start "
          "processes with multiprocessing's \"spawn\" or \"forkserver\" method"};
}

int parse_device(std::string_view name, std::string_view setting) {
  if (name == "auto") return kAutomatic;
  if (name == "cpu") return kCpu;
  if (name == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    int gpu = -1;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, gpu).ptr == end && gpu >= 0) return gpu;
  }
  fail(setting, R"( must be "auto", "cpu", "cuda" or "cuda:N", but got ')", name, "'");
}

int resolve(int device) {
  if (device == kCpu) return kCpu;
  const GpuInventory gpus = usable_gpus();
  if (device == kAutomatic) return gpus.count > 0 ? 0 : kCpu;
  check(gpus.count > 0, "cannot use cuda:", device, ": ", gpus.obstacle);
  check(device < gpus.count, "cannot use cuda:", device,
        ": there is no such card; the last is cuda:", gpus.count - 1);
  return device;
}

int current_device() {
  if (requested != kUnset) return resolve(requested);
  const std::string_view name = environment("CNNKIT_DEVICE");
  return resolve(name.empty() ? kAutomatic : parse_device(name, "CNNKIT_DEVICE"));
}

}  // namespace

bool has_lost_gpus() { return is_forked; }

void set_device(std::string_view name) {
  const int wanted = parse_device(name, "the device");
  if (wanted != kAutomatic) resolve(wanted);
  if (requested.exchange(wanted) != wanted) note_settings_changed();
}

std::string device() {
  const int number = current_device();
  return number == kCpu ? "cpu" : join_text("cuda:", number);
}

int gpu_count() { return usable_gpus().count; }

void set_tf32(bool enabled) {
  if (allows_tf32.exchange(enabled) != enabled) note_settings_changed();
}

bool uses_tf32() { return allows_tf32; }

std::unique_ptr<Executable> compile(LoweredGraph graph, Communicator* communicator) {
  const int number = current_device();
  return number == kCpu ? compile_for_cpu(std::move(graph), communicator)
                        : compile_for_cuda(std::move(graph), communicator, number);
}

}  // namespace cnnkit
