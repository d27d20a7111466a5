// Package lru holds the values that were used last, up to a sum of their sizes.
package lru

import (
	"container/list"
	"sync"
)

// Cache is safe for concurrent use. Its zero value is empty.
type Cache[K comparable, V any] struct {
	mu    sync.Mutex
	size  int64
	byKey map[K]*list.Element
	order list.List // of entry[K, V], the newest first
}

type entry[K comparable, V any] struct {
	key   K
	value V
	size  int64
}

// Get counts as a use.
func (c *Cache[K, V]) Get(key K) (value V, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	element, found := c.byKey[key]
	if !found {
		return value, false
	}
	c.order.MoveToFront(element)
	return element.Value.(entry[K, V]).value, true
}

// Put adds a value, and drops the oldest until all fit in limit. It does nothing if the key is there, or if the
// value alone is too large.
func (c *Cache[K, V]) Put(key K, value V, size, limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if size > limit || c.byKey[key] != nil {
		return
	}
	if c.byKey == nil {
		c.byKey = map[K]*list.Element{}
	}
	for c.size += size; c.size > limit; {
		oldest := c.order.Remove(c.order.Back()).(entry[K, V])
		delete(c.byKey, oldest.key)
		c.size -= oldest.size
	}
	c.byKey[key] = c.order.PushFront(entry[K, V]{key, value, size})
}
