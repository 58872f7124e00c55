#ifndef HOTROW_COMMON_GIVE_WAY_H_
#define HOTROW_COMMON_GIVE_WAY_H_

namespace hotrow {

// For bulk work to call between its pieces, without a lock that lookups take. A thread that waits
// for this core runs first: the kernel would leave a lookup there for the rest of a time slice,
// which is several times as long as the lookup, even while another core falls idle.
//
// It does nothing unless this process has served a lookup in the last second or two, and nothing
// for a while after the other thread has kept the core, as more bulk work does.
void GiveWay();

// For every lookup to call. Thread-safe, and it seldom writes memory.
void NoteLookup();

}  // namespace hotrow

#endif  // HOTROW_COMMON_GIVE_WAY_H_
