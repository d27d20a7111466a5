package lru

import "testing"

func TestItDropsWhatWasUsedLongestAgo(t *testing.T) {
	var c Cache[string, string]
	put := func(name string, size int64) { c.Put(name, name, size, 10) }
	put("a", 4)
	put("b", 4)
	c.Get("a")
	put("c", 4)
	put("d", 11)
	held := ""
	for _, name := range []string{"a", "b", "c", "d"} {
		value, _ := c.Get(name)
		held += value
	}
	if held != "ac" {
		t.Errorf("it holds %q", held)
	}
}
