package grammar

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/idem-llm/idem/internal/base/jsonv"
)

var (
	pointerEscaper   = strings.NewReplacer("~", "~0", "/", "~1")
	pointerUnescaper = strings.NewReplacer("~0", "~", "~1", "/")
)

// resolve returns the node that a reference within the schema points to, or nil.
func (c *compiler) resolve(ref string) *node {
	if n := c.nodes[ref]; n != nil && strings.HasPrefix(ref, "#") && !strings.Contains(ref, "%") {
		return n
	}
	value, path, passed := locate(c.root, ref)
	c.spend(passed / 16)
	if value.IsZero() {
		return nil
	}
	return c.read(value, path)
}

// locate follows a reference, and counts the members that it passed. A place has one path however the
// reference spells it, so that no part of a schema is read twice.
func locate(root jsonv.Value, ref string) (value jsonv.Value, path string, passed int) {
	pointer, err := url.PathUnescape(ref)
	if err != nil || pointer != "#" && !strings.HasPrefix(pointer, "#/") {
		return jsonv.Value{}, "", 0
	}
	// No value lies deeper than MaxDepth, so the rest of a longer pointer need not be split.
	value, parts := root, strings.SplitN(pointer, "/", jsonv.MaxDepth+2)
	for at := 1; at < len(parts); at++ {
		passed += len(value.Members())
		if i, err := strconv.Atoi(parts[at]); err == nil && i >= 0 && i < len(value.Items()) {
			value, parts[at] = value.Items()[i], strconv.Itoa(i)
		} else {
			key := pointerUnescaper.Replace(parts[at])
			value, parts[at] = value.Get(key), pointerEscaper.Replace(key)
		}
	}
	return value, strings.Join(parts, "/"), passed
}
