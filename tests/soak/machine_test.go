//go:build linux

package soak

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

var outerMounts = flag.String("outer-mounts", "", "set by the soak when it runs itself again, apart from this mount namespace")

func ownMounts(t *testing.T) string {
	name, err := os.Readlink("/proc/self/ns/mnt")
	check(t, err)
	return name
}

// runApart runs the test again with mounts of its own, and reports whether the system allows that.
func runApart(t *testing.T) bool {
	cmd := exec.Command(os.Args[0], append(os.Args[1:],
		"-test.run=^"+t.Name()+"$", "-test.testlogfile=", "-binary", *binary, "-outer-mounts", ownMounts(t))...)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if cmd.Start() != nil {
		return false
	}
	check(t, cmd.Wait())
	return true
}

// machine is the small computer that a server sees: a disk that can fill up, and a /proc/meminfo in which
// a neighbour can take memory. No other process sees either, and the neighbour takes no real memory.
type machine struct {
	t              *testing.T
	budget, memory int64
	disk           string
	meminfo        *os.File // nil where the system allows no mounts
}

const (
	roomyDisk = "size=6g" // past what the cache leaves free; it takes only what is written
	fullDisk  = "size=32m"
)

// newMachine makes one of whose memory the budget is the default share.
func newMachine(t *testing.T, budget int64) *machine {
	m := &machine{t: t, budget: budget, memory: budget * 4 / 3, disk: t.TempDir()}
	if *outerMounts == "" || *outerMounts == ownMounts(t) || unix.Mount("soak", m.disk, "tmpfs", 0, roomyDisk) != nil {
		t.Log("this system allows no mount namespace, so there is no neighbour, and only a limit on file sizes fills the disk")
		return m
	}
	t.Cleanup(func() { check(t, unix.Unmount(m.disk, unix.MNT_DETACH)) })
	var err error
	m.meminfo, err = os.Create(filepath.Join(m.disk, "meminfo"))
	check(t, err)
	m.setUsed(0)
	check(t, unix.Mount(m.meminfo.Name(), "/proc/meminfo", "", unix.MS_BIND, ""))
	return m
}

func (m *machine) setUsed(bytes int64) {
	// With a fixed width, one write replaces all of the text.
	text := fmt.Sprintf("MemTotal: %12d kB\nMemAvailable: %12d kB\n", m.memory>>10, max(m.memory-bytes, 0)>>10)
	_, err := m.meminfo.WriteAt([]byte(text), 0)
	check(m.t, err)
}

// A fault holds for a server until undo is called.
type fault func(*process) (undo func())

// faults lists those that this system allows.
func (m *machine) faults() []fault {
	if m.meminfo == nil {
		return []fault{m.cutWrites}
	}
	return []fault{m.cutWrites, m.fillDisk, m.moveNeighbourIn}
}

// cutWrites makes the kernel refuse each file in its middle, as when the disk fills during a write.
func (m *machine) cutWrites(p *process) func() {
	var before unix.Rlimit
	check(m.t, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, nil, &before))
	check(m.t, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1000, Max: before.Max}, nil))
	return func() { check(m.t, unix.Prlimit(p.cmd.Process.Pid, unix.RLIMIT_FSIZE, &before, nil)) }
}

func (m *machine) fillDisk(*process) func() {
	resize := func(size string) { check(m.t, unix.Mount("soak", m.disk, "", unix.MS_REMOUNT, size)) }
	resize(fullDisk)
	return func() { resize(roomyDisk) }
}

// moveNeighbourIn takes half the memory, beside a server that is counted at its budget. The cache must give
// way, and come back afterwards.
func (m *machine) moveNeighbourIn(p *process) func() {
	allowed := func() float64 { return p.metrics()["idem_state_budget_bytes"] }
	before := allowed()
	m.setUsed(m.memory/2 + m.budget)
	p.await("the cache to give way", func() bool { return allowed() < before })
	return func() {
		m.setUsed(0)
		p.await("the cache to come back", func() bool { return allowed() == before })
	}
}
