package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/backend"
)

// CacheTypes lists the names that Options.CacheType takes, in the order of backend.Storage.
func CacheTypes() []string { return []string{"f16", "q8_0", "int8"} }

func parseCacheType(name string) (backend.Storage, error) {
	if name == "" {
		return backend.StoreF16, nil
	}
	i := slices.Index(CacheTypes(), strings.ToLower(name))
	if i < 0 {
		return 0, fmt.Errorf("cannot store keys and values as %q (supported: %s)", name, strings.Join(CacheTypes(), ", "))
	}
	return backend.Storage(i), nil
}
