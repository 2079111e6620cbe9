// The .cnnkit format: a graph of ops with its weights. docs/cpp.md gives its layout and limits.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "cnnkit/graph.h"

namespace cnnkit {

/// All that a file holds.
struct ModelGraph {
  Values inputs = {};
  Values outputs = {};
  /// One for each output.
  std::vector<std::string> output_names = {};
  /// What training may change. A file keeps only the variables that the outputs reach.
  std::vector<Variable> trainable_variables = {};
};

/// The bytes of a file. Throws for a graph that decode_model would refuse.
std::string encode_model(const ModelGraph& graph);
/// Throws, naming the cause, if the bytes are truncated, corrupt, too new or not a valid graph.
ModelGraph decode_model(std::string_view bytes);

/// After a failure or a kill, the file that was at `path` is still whole.
void save_model(const ModelGraph& graph, const std::filesystem::path& path);
ModelGraph load_model(const std::filesystem::path& path);

}  // namespace cnnkit
