#ifndef HOTROW_CLIENT_TRANSFER_ALTERED_SETTINGS_H_
#define HOTROW_CLIENT_TRANSFER_ALTERED_SETTINGS_H_

#include "common/catalog.h"
#include "hotrow/table_spec.h"

namespace hotrow::transfer {

// As for CreateTable, a script that asks for what it asked for before gets the altered value.
inline TableSpec WithAlteredSettings(TableSpec spec, const TableInfo& existing) {
  if (spec.optimizer != existing.spec.optimizer) return spec;
  for (const AlterableSetting& setting : kAlterableSettings) {
    if (existing.declared.*setting.change != spec.*setting.value) continue;
    spec.*setting.value = existing.spec.*setting.value;
  }
  return spec;
}

}  // namespace hotrow::transfer

#endif  // HOTROW_CLIENT_TRANSFER_ALTERED_SETTINGS_H_
