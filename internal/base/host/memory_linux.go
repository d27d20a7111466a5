package host

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// ReadMemory reads the memory figures of this moment.
func ReadMemory() (Memory, error) { return readMemory(os.DirFS("/")) }

func readMemory(root fs.FS) (Memory, error) {
	read := func(name ...string) string {
		data, _ := fs.ReadFile(root, path.Join(name...)) // a missing file sets no limit
		return strings.TrimSpace(string(data))
	}
	info := read("proc/meminfo")
	m := Memory{Total: field(info, "MemTotal:") << 10, Available: field(info, "MemAvailable:") << 10}
	if m.Total == 0 {
		return Memory{}, errors.New("/proc/meminfo gives no total")
	}
	installed := m.Total
	for line := range strings.Lines(read("proc/self/cgroup")) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) < 3 || (parts[1] != "" && parts[1] != "memory") {
			continue
		}
		// Past memory.high a process is not killed, but slowed to a crawl.
		limitFiles, usageFile, statPrefix := []string{"memory.max", "memory.high"}, "memory.current", ""
		if parts[1] == "memory" { // cgroup version 1
			limitFiles, usageFile, statPrefix = []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_"
		}
		// A parent with a higher limit may still have less left, since siblings use it too.
		for group := path.Clean("/" + parts[2]); ; group = path.Dir(group) {
			dir := path.Join("sys/fs/cgroup", parts[1], group)
			for _, name := range limitFiles {
				limit, err := strconv.ParseInt(read(dir, name), 10, 64)
				if err != nil || limit > installed {
					continue
				}
				used, _ := strconv.ParseInt(read(dir, usageFile), 10, 64)
				stat := read(dir, "memory.stat")
				reclaimable := field(stat, statPrefix+"inactive_file") + field(stat, statPrefix+"active_file")
				m = Memory{Total: min(m.Total, limit), Available: max(0, min(m.Available, limit-used+reclaimable))}
			}
			if group == "/" {
				break
			}
		}
	}
	return m, nil
}

// field returns the number after a line's first word, or 0.
func field(text, name string) int64 {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == name {
			n, _ := strconv.ParseInt(words[1], 10, 64)
			return n
		}
	}
	return 0
}
