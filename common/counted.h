#ifndef HOTROW_COMMON_COUNTED_H_
#define HOTROW_COMMON_COUNTED_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace hotrow {

// Such as "1 row" or "2 rows". Give `many` where an s does not make the plural.
inline std::string Counted(uint64_t count, std::string_view one, std::string_view many = {}) {
  std::string text = std::to_string(count) + ' ';
  if (count == 1) return text.append(one);
  return many.empty() ? text.append(one) + 's' : text.append(many);
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_COUNTED_H_
