package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestServeBeyondLoopbackNeedsAKey(t *testing.T) {
	isolate(t)
	for _, c := range []struct {
		flags   serveFlags
		key     string
		refused bool
	}{
		{serveFlags{host: "0.0.0.0"}, "", true},
		{serveFlags{host: "192.0.2.1"}, " ", true},
		{serveFlags{host: "::"}, "", true},
		{serveFlags{host: ""}, "", true},
		{serveFlags{host: "0.0.0.0"}, "sesame", false},
		{serveFlags{host: "0.0.0.0", noKey: true}, "", false},
		{serveFlags{host: "localhost"}, "", false},
		{serveFlags{host: "::1"}, "", false},
	} {
		t.Setenv("IDEM_API_KEY", c.key)
		if _, err := c.flags.address(newServe()); (err != nil) != c.refused {
			t.Errorf("host %q with the key %q gave %v", c.flags.host, c.key, err)
		}
	}
	t.Setenv("IDEM_API_KEY", "")
	if o := command(t.Context(), "", "serve", "missing.gguf", "--host", "0.0.0.0"); o.status != 1 || !strings.Contains(o.stderr, "--no-api-key") {
		t.Errorf("got %+v", o)
	}
}

func TestALogThatIsNotReadStopsNothing(t *testing.T) {
	isolate(t)
	t.Setenv("IDEM_API_KEY", "")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	log, stderr := io.Pipe() // it holds nothing, so each write waits for a read
	defer log.Close()
	status := make(chan int, 1)
	go func() {
		defer stderr.Close()
		status <- execute(ctx, []string{"serve", tiny, "--port", "0", "--threads", "1"}, nil, io.Discard, stderr)
	}()
	var url string
	for lines := bufio.NewScanner(log); url == "" && lines.Scan(); {
		url = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(lines.Text())
	}
	client := &http.Client{Timeout: time.Minute}
	for range 3 {
		response, err := client.Post(url+"/v1/completions", "application/json", strings.NewReader(`{"prompt": [5], "max_tokens": 1}`))
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatal(response, err)
		}
		response.Body.Close()
	}
	stop()
	select {
	case got := <-status:
		if got != 0 {
			t.Errorf("the status is %d", got)
		}
	case <-time.After(time.Minute):
		t.Error("the server did not stop")
	}
}

func TestEachLogLineIsWrittenOrCounted(t *testing.T) {
	const total = 5000
	reader, writer := io.Pipe()
	log := &lossyLog{out: writer}
	for i := range total {
		fmt.Fprintf(log, "%1000d\n", i)
	}
	go func() {
		log.flush(time.Minute)
		fmt.Fprintln(log, "again")
		log.flush(time.Minute)
		writer.Close()
	}()
	text, _ := io.ReadAll(reader)
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	written := len(lines) - 2
	for i, line := range lines[:written] {
		if strings.TrimSpace(line) != strconv.Itoa(i) {
			t.Fatalf("line %d is %q", i, strings.TrimSpace(line))
		}
	}
	if len(text) > 3*maxLogBacklog || !strings.HasSuffix(lines[written], fmt.Sprint(" lines=", total-written)) || lines[written+1] != "again" {
		t.Errorf("%d lines were followed by %.200q", written, lines[written:])
	}
}
