#ifndef HOTROW_CLIENT_MODEL_MODEL_RECORDS_H_
#define HOTROW_CLIENT_MODEL_MODEL_RECORDS_H_

#include <string_view>

#include "client/session.h"
#include "common/catalog.h"
#include "hotrow/model.h"

namespace hotrow::internal {

// Its live version is one of its versions. `latest` is as for CatalogBackend::ListModels.
absl::StatusOr<ModelRecord> FindModel(const Session::Call& call, std::string_view name,
                                      bool latest);

const ModelRecord::Version& LiveVersionOf(const ModelRecord& model);

ModelVersion PublicFormOf(const ModelRecord::Version& version);

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_MODEL_MODEL_RECORDS_H_
