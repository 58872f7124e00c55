#ifndef HOTROW_CLIENT_CACHE_HAND_OVER_H_
#define HOTROW_CLIENT_CACHE_HAND_OVER_H_

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

namespace hotrow::internal {

// Passes items from threads that must not wait to one that takes them all at once. Thread-safe and
// lock-free. Its users bound it.
template <typename Item>
class HandOver {
 public:
  ~HandOver() { TakeAll(); }

  void Push(Item item) {
    auto* const node = new Node{std::move(item), newest_.load()};
    while (!newest_.compare_exchange_weak(node->older, node)) {
    }
  }

  // Oldest first.
  std::vector<Item> TakeAll() {
    std::vector<Item> items;
    for (Node* next = newest_.exchange(nullptr); next != nullptr;) {
      const std::unique_ptr<Node> node(next);
      items.push_back(std::move(node->item));
      next = node->older;
    }
    std::ranges::reverse(items);
    return items;
  }

  bool empty() const { return newest_ == nullptr; }

 private:
  struct Node {
    Item item;
    Node* older;
  };

  std::atomic<Node*> newest_{nullptr};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_HAND_OVER_H_
