package cuda

import (
	"os"
	"regexp"
)

// release returns the driver's own version where Linux states it, since several share one version of CUDA.
func release() string {
	text, _ := os.ReadFile("/proc/driver/nvidia/version") // without it there is less to say
	if version := regexp.MustCompile(`\b\d{3}\.\d+(\.\d+)?\b`).Find(text); version != nil {
		return ", " + string(version)
	}
	return ""
}
