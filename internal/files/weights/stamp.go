package weights

import "time"

// Stamp tells one version of a file from another without reading it.
type Stamp struct {
	Size              int64
	Inode, Links      uint64
	Modified, Changed int64 // Unix nanoseconds. Any program can set the first back, but none the second.
	Settled           bool  // when the file was mapped, no further change could leave Changed as it is
}

// untilSettled returns how long a file with this time could be written again and keep it.
func untilSettled(nanoseconds int64) time.Duration {
	tick := 20 * time.Millisecond // more than that of the clock that stamps files
	if nanoseconds%int64(time.Second) == 0 {
		tick += 2 * time.Second // some file systems count seconds, and FAT pairs of them
	}
	age := time.Since(time.Unix(0, nanoseconds))
	if age.Abs() >= tick {
		return 0
	}
	return tick - age
}
