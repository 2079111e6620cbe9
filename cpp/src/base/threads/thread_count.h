// What the other users of the machine leave to the engine. num_threads() takes it into account.
#pragma once

namespace cnnkit::cpu {

/// A limit from a manager of thread pools. It holds until the next one, or set_num_threads(). It
/// may raise the default as far as the cores go, but never a count that was chosen.
void limit_threads(int count);

/// Divides the default count among this many processes.
void share_cores(int processes);

}  // namespace cnnkit::cpu
