package images

import (
	"container/list"
	"crypto/sha256"
	"sync"
)

// recent holds the values that were used last, up to a sum of their sizes.
type recent[V any] struct {
	mu    sync.Mutex
	free  int64
	limit int64
	byKey map[[sha256.Size]byte]*list.Element
	order list.List // of entry[V], the newest first
}

type entry[V any] struct {
	key   [sha256.Size]byte
	value V
	size  int64
}

func newRecent[V any](limit int64) *recent[V] {
	return &recent[V]{free: limit, limit: limit, byKey: map[[sha256.Size]byte]*list.Element{}}
}

func (r *recent[V]) get(key [sha256.Size]byte) (value V, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	element, found := r.byKey[key]
	if !found {
		return value, false
	}
	r.order.MoveToFront(element)
	return element.Value.(entry[V]).value, true
}

func (r *recent[V]) put(key [sha256.Size]byte, value V, size int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if size > r.limit || r.byKey[key] != nil {
		return
	}
	for r.free -= size; r.free < 0; {
		oldest := r.order.Remove(r.order.Back()).(entry[V])
		delete(r.byKey, oldest.key)
		r.free += oldest.size
	}
	r.byKey[key] = r.order.PushFront(entry[V]{key, value, size})
}
