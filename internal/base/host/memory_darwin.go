package host

import "golang.org/x/sys/unix"

// ReadMemory reads the memory figures of this moment.
func ReadMemory() (Memory, error) {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return Memory{}, err
	}
	percentFree, err := unix.SysctlUint32("kern.memorystatus_level")
	if err != nil {
		return Memory{}, err
	}
	return Memory{Total: int64(total), Available: int64(total) / 100 * int64(percentFree)}, nil
}
