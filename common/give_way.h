#ifndef HOTROW_COMMON_GIVE_WAY_H_
#define HOTROW_COMMON_GIVE_WAY_H_

namespace hotrow {

// For bulk work to call between its pieces, without a lock that lookups take. A thread that waits
// for this core runs first: the kernel would leave a lookup there for the rest of a time slice,
// which is several times as long as the lookup, even while another core falls idle.
//
// If the other thread keeps the core, as more bulk work does, calls do nothing for a while. So that
// costs the caller about 3% of its time at most.
void GiveWay();

}  // namespace hotrow

#endif  // HOTROW_COMMON_GIVE_WAY_H_
