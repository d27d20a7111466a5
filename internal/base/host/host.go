// Package host reads how much memory and disk space the machine has.
package host

import "fmt"

// Memory is what this process may use, in bytes: the host's, or its cgroup's where that is less.
type Memory struct{ Total, Available int64 }

// Size words a number of bytes.
func Size(bytes int64) string {
	value, unit := float64(bytes), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	if value >= 100 || unit == "B" {
		return fmt.Sprintf("%.0f %s", value, unit)
	}
	return fmt.Sprintf("%.1f %s", value, unit)
}
