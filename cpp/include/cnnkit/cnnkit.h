// The whole library. docs/cpp.md is its manual.
#pragma once

#include "cnnkit/communicator.h"
#include "cnnkit/config.h"
#include "cnnkit/dtype.h"
#include "cnnkit/error.h"
#include "cnnkit/graph.h"
#include "cnnkit/initializers.h"
#include "cnnkit/layers.h"
#include "cnnkit/losses.h"
#include "cnnkit/model.h"
#include "cnnkit/model_file.h"
#include "cnnkit/ops.h"
#include "cnnkit/optimizer.h"
#include "cnnkit/plan_cache.h"
#include "cnnkit/program.h"
#include "cnnkit/tensor.h"
