package cuda

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"time"
)

// release tells apart the drivers that share one version of CUDA: by their own version where Linux states it, and
// on Windows and in its WSL by the time of their file.
func release() string {
	text, _ := os.ReadFile("/proc/driver/nvidia/version") // without it there is less to say
	if version := regexp.MustCompile(`\b\d{3}\.\d+(\.\d+)?\b`).Find(text); version != nil {
		return ", " + string(version)
	}
	file := "/usr/lib/wsl/lib/libcuda.so.1"
	if runtime.GOOS == "windows" {
		file = filepath.Join(os.Getenv("SystemRoot"), "System32", "nvcuda.dll")
	}
	if info, err := os.Stat(file); err == nil {
		return ", of " + info.ModTime().UTC().Format(time.DateTime)
	}
	return ""
}
