package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/idem-llm/idem/internal/base/host"
	"github.com/idem-llm/idem/internal/base/textfile"
)

// New returns a client that reads the variables of huggingface_hub, old names too, and has its defaults.
func New() *Client {
	home := cmp.Or(envPath("HF_HOME"), below(envPath("XDG_CACHE_HOME"), "huggingface"), below(userHome(), ".cache/huggingface"))
	c := &Client{
		endpoint:   strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		cacheDir:   cmp.Or(envPath("HF_HUB_CACHE"), envPath("HUGGINGFACE_HUB_CACHE"), below(home, "hub")),
		offline:    isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))),
		anonymous:  isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
		freeSpace:  host.FreeDisk,
		link:       link,
		retryDelay: 500 * time.Millisecond,
		stallLimit: 2 * time.Minute,
	}
	if !c.anonymous {
		c.token = findToken(home)
	}
	return c
}

func findToken(home string) string {
	if token := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))); token != "" {
		return token
	}
	saved, _ := textfile.ReadFile(cmp.Or(envPath("HF_TOKEN_PATH"), below(home, "token"))) // public models need none
	return strings.TrimSpace(string(saved))
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func userHome() string {
	home, _ := os.UserHomeDir() // without one, only a download fails, and says why
	return home
}

// below joins paths, but keeps an unknown folder unknown.
func below(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

var variablePattern = regexp.MustCompile(`\$\w+|\$\{\w+\}`)

// envPath expands ~ and variables as Python does, which leaves an unset one as it is written.
func envPath(variable string) string {
	path := variablePattern.ReplaceAllStringFunc(os.Getenv(variable), func(written string) string {
		if value, ok := os.LookupEnv(strings.Trim(written, "${}")); ok {
			return value
		}
		return written
	})
	if path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/") {
		return below(userHome(), path[1:])
	}
	return path
}
