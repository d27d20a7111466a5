package quota

import (
	"runtime"
	"runtime/debug"
	"testing"
)

func TestALargeTakeAwaitsACollectionOnlyNearTheMemoryLimit(t *testing.T) {
	forced := func(limit, bytes int64) uint32 {
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if err := New(1<<40).Open().Take(t.Context(), bytes); err != nil {
			t.Fatal(err)
		}
		runtime.ReadMemStats(&after)
		return after.NumForcedGC - before.NumForcedGC
	}
	if near, far, small := forced(1<<30, 1<<30), forced(1<<30, 1<<20), forced(1, largeTake-1); near != 1 || far != 0 || small != 0 {
		t.Errorf("%d collections near the limit, %d far from it, and %d for a small amount", near, far, small)
	}
}
