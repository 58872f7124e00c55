#ifndef HOTROW_COMMON_GIVE_WAY_H_
#define HOTROW_COMMON_GIVE_WAY_H_

#include <cstddef>

namespace hotrow {

// Work on this many bytes of rows takes a tenth as long as a lookup of a thousand.
inline constexpr size_t kPieceBytes = 16 * 1024;

// For bulk work to call between its pieces, without a lock that lookups take. A thread that waits
// for this core runs first: the kernel would leave a lookup there for the rest of a time slice,
// which is several times as long as the lookup, even while another core falls idle.
//
// It does nothing unless lookups are expected, and nothing for a while once other threads have
// kept the core again and again, as more bulk work does.
void GiveWay();

// Whether this process has served a lookup in the last second or two.
bool ExpectsLookups();

// For every lookup to call. Thread-safe, and it seldom writes memory.
void NoteLookup();

}  // namespace hotrow

#endif  // HOTROW_COMMON_GIVE_WAY_H_
