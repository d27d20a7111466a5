package host

import (
	"testing"
	"testing/fstest"
)

func TestReadMemory(t *testing.T) {
	for want, files := range map[Memory]map[string]string{
		{102400, 51200}: {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"},
		{5000, 1300}: {
			"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "9000\n", "sys/fs/cgroup/a/memory.max": "5000\n",
			"sys/fs/cgroup/a/memory.current": "4000\n", "sys/fs/cgroup/a/memory.stat": "anon 1\ninactive_file 100\nactive_file 200\n",
		},
		{3000, 500}: { // its siblings have filled the parent
			"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "3000\n", "sys/fs/cgroup/a/b/memory.current": "1000\n",
			"sys/fs/cgroup/a/memory.max": "5000\n", "sys/fs/cgroup/a/memory.current": "4500\n",
		},
		{2000, 1500}: {
			"proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n", "sys/fs/cgroup/a/memory.high": "2000\n",
			"sys/fs/cgroup/a/memory.current": "500\n",
		},
		{4000, 4000}: {
			"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "6000\n", "sys/fs/cgroup/a/b/memory.high": "8000\n",
			"sys/fs/cgroup/a/memory.high": "4000\n",
		},
		{7000, 6000}: {
			"proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/x\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "7000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "1000\n",
		},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 100 kB\nMemAvailable: 50 kB\n")}}
		for name, content := range files {
			root[name] = &fstest.MapFile{Data: []byte(content)}
		}
		if got, err := readMemory(root); err != nil || got != want {
			t.Errorf("got %v, %v, want %v", got, err, want)
		}
	}
}
