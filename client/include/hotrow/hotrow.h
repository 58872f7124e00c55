// The whole C++ API. Start at Store::Open.

#ifndef HOTROW_HOTROW_H_
#define HOTROW_HOTROW_H_

#include "hotrow/arrays.h"
#include "hotrow/cache.h"
#include "hotrow/call_options.h"
#include "hotrow/checkpoint.h"
#include "hotrow/cluster.h"
#include "hotrow/cluster_status.h"
#include "hotrow/durability.h"
#include "hotrow/interrupt.h"
#include "hotrow/key.h"
#include "hotrow/lease.h"
#include "hotrow/metrics.h"
#include "hotrow/model.h"
#include "hotrow/size.h"
#include "hotrow/store.h"
#include "hotrow/store_status.h"
#include "hotrow/table.h"
#include "hotrow/table_loader.h"
#include "hotrow/table_spec.h"
#include "hotrow/trainer.h"
#include "hotrow/transfer.h"
#include "hotrow/write_outcome.h"

#endif  // HOTROW_HOTROW_H_
