// Gloo's tcp/pair.h includes this header, which Debian does not install. A class that derives from
// the pair needs only the layout of the one type that the pair holds. The real header, where there
// is one, is found first.

#ifndef HOTROW_CLIENT_TRAIN_MISSING_HEADERS_GLOO_COMMON_MEMORY_H_
#define HOTROW_CLIENT_TRAIN_MISSING_HEADERS_GLOO_COMMON_MEMORY_H_

#include <memory>

namespace gloo {

template <typename T>
class NonOwningPtr;

template <typename T>
class WeakNonOwningPtr final {
  std::weak_ptr<T> ptr_;
};

}  // namespace gloo

#endif  // HOTROW_CLIENT_TRAIN_MISSING_HEADERS_GLOO_COMMON_MEMORY_H_
