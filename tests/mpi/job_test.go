//go:build mpi

// Package mpi_test starts the real binary under mpirun, on this host's loopback alone.
package mpi_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// hung is when a job counts as hanging. None takes a tenth of it.
const hung = 2 * time.Minute

var idem string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "idem-mpi-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	idem = filepath.Join(dir, "idem")
	if out, err := exec.Command("go", "build", "-tags", "mpi", "-o", idem, "../../cmd/idem").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// command ends with the test, and fails it by hanging. Its default cache folder is the test's own.
func command(t *testing.T, line ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), hung)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+t.TempDir())
	cmd.Cancel = func() error {
		if ctx.Err() == context.DeadlineExceeded {
			t.Errorf("%q hangs", line)
		}
		return cmd.Process.Signal(syscall.SIGTERM) // mpirun passes it on
	}
	return cmd
}

// mpirun returns the line that starts each rank with its own, joined by "vader" (shared memory) or "tcp".
func mpirun(transport string, ranks ...[]string) []string {
	line := strings.Fields("mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self," + transport +
		" --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo")
	for i, rank := range ranks {
		if i > 0 {
			line = append(line, ":")
		}
		line = slices.Concat(line, []string{"-np", "1"}, rank, []string{"--mpi"})
	}
	return line
}

func succeed(t *testing.T, line ...string) (stdout, stderr string) {
	t.Helper()
	var out, log bytes.Buffer
	cmd := command(t, line...)
	cmd.Stdout, cmd.Stderr = &out, &log
	if err := cmd.Run(); err != nil {
		t.Fatalf("%q: %v\n%s%s", line, err, &out, &log)
	}
	return out.String(), log.String()
}

// server is a job of two ranks that is ready.
type server struct {
	url     string
	pids    [2]int
	mpirun  *exec.Cmd
	restLog chan string
}

func serve(t *testing.T, arguments ...string) *server {
	t.Helper()
	dir := t.TempDir()
	rank := slices.Concat([]string{"sh", "-c", `echo $$ >"$0/$OMPI_COMM_WORLD_RANK"; exec "$@"`, dir, idem, "serve", "--port", "0"}, arguments)
	s := &server{mpirun: command(t, mpirun("vader", rank, rank)...), restLog: make(chan string, 1)}
	pipe, err := s.mpirun.StderrPipe()
	check(t, err)
	check(t, s.mpirun.Start())
	log, ready, seen := bufio.NewReader(pipe), regexp.MustCompile(`msg=ready url=(\S+)`), ""
	for s.url == "" {
		line, err := log.ReadString('\n')
		seen += line
		if err != nil {
			t.Fatalf("the server did not start:\n%s", seen)
		}
		if match := ready.FindStringSubmatch(line); match != nil {
			s.url = match[1]
		}
	}
	go func() {
		rest, _ := io.ReadAll(log) // wait reports how the job ended
		s.restLog <- string(rest)
	}()
	for rank := range s.pids {
		text, err := os.ReadFile(filepath.Join(dir, strconv.Itoa(rank)))
		check(t, err)
		s.pids[rank], err = strconv.Atoi(strings.TrimSpace(string(text)))
		check(t, err)
	}
	return s
}

func (s *server) wait() (log string, err error) {
	log = <-s.restLog
	return log, s.mpirun.Wait()
}
