package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/idem-llm/idem/internal/api"
)

// checkSource keeps out web pages. One that has pointed its own name at this machine shows in Host,
// and one that posts across sites shows in Origin.
func (s *Server) checkSource(c *call) error {
	if name := (&url.URL{Host: c.r.Host}).Hostname(); !isFixedHost(name) && !allows(s.opts.AllowHosts, name) {
		return &api.Error{
			Status: http.StatusForbidden, Code: "host_not_allowed",
			Message: fmt.Sprintf("the host name %.80q is not allowed; add it with --allow-host", name),
		}
	}
	origin := c.r.Header.Get("Origin")
	switch {
	case origin == "" || strings.EqualFold(origin, "http://"+c.r.Host) || strings.EqualFold(origin, "https://"+c.r.Host):
		return nil
	case allows(s.opts.AllowOrigins, origin):
		c.w.Header().Set("Access-Control-Allow-Origin", origin)
		c.w.Header().Set("Vary", "Origin")
		return nil
	default:
		return &api.Error{
			Status: http.StatusForbidden, Code: "origin_not_allowed",
			Message: fmt.Sprintf("requests from pages of %.80q are not allowed; add it with --allow-origin", origin),
		}
	}
}

// isFixedHost reports whether no stranger's DNS server decides where a name leads.
func isFixedHost(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil || name == "" || strings.EqualFold(name, "localhost")
}

func allows(list []string, value string) bool {
	return slices.ContainsFunc(list, func(entry string) bool {
		return entry == "*" || strings.EqualFold(strings.TrimSuffix(entry, "/"), value)
	})
}

// answerPreflight lets a page that passed checkSource send its request.
func answerPreflight(c *call) {
	c.w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
	c.w.Header().Set("Access-Control-Allow-Headers", c.r.Header.Get("Access-Control-Request-Headers"))
}

// hasKey reports whether either dialect's header holds the key, if there is one.
func (s *Server) hasKey(r *http.Request) bool {
	if s.opts.APIKey == "" {
		return true
	}
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && sameKey(bearer, s.opts.APIKey) || sameKey(r.Header.Get("X-Api-Key"), s.opts.APIKey)
}

// sameKey compares digests, so that its time tells neither the key's content nor its length.
func sameKey(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
