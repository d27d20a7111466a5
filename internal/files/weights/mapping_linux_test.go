package weights

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
)

func residentKiB(t *testing.T, m *Mapping) (n int) {
	t.Helper()
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Skip("this system does not report resident pages:", err)
	}
	_, rest, _ := strings.Cut(string(smaps), fmt.Sprintf("\n%x-", address(m.Bytes())))
	_, rest, _ = strings.Cut(rest, "\nRss:")
	if _, err := fmt.Sscan(rest, &n); err != nil {
		t.Skip("this system does not report the mapping:", err)
	}
	return n
}

func TestReleaseDropsResidentPages(t *testing.T) {
	content := bytes.Repeat([]byte("weights"), 1<<20)
	m := mapContent(t, content)
	if !bytes.Equal(m.Bytes(), content) {
		t.Fatal("the mapping differs from the file")
	}
	before := residentKiB(t, m)
	// Parts smaller than a page must add up.
	for start := 0; start < len(content); start += 700 {
		Release(m.Bytes()[start:min(start+700, len(content))])
	}
	if after := residentKiB(t, m); before == 0 || after != 0 {
		t.Errorf("%d KiB were resident before and %d after", before, after)
	}
}
