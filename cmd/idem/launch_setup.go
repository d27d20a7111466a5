package main

import (
	"maps"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

// agentSetup points an agent at a server.
type agentSetup struct {
	args     []string          // ahead of the user's
	env      map[string]string // replaces the user's values
	defaults map[string]string // for the variables that the user has not set
	// withheld matches the user's variables that are not passed on, unless harmless matches them too.
	withheld, harmless *regexp.Regexp
}

func (s agentSetup) withholds(name string) bool {
	matches := func(pattern *regexp.Regexp) bool { // names have no case on Windows
		return pattern != nil && pattern.MatchString(strings.ToUpper(name))
	}
	return matches(s.withheld) && !matches(s.harmless)
}

func (s agentSetup) environment(inherited []string) []string {
	added := map[string]string{}
	maps.Copy(added, s.defaults)
	var env []string
	for _, entry := range inherited {
		name, _, _ := strings.Cut(entry, "=")
		if _, replaced := s.env[name]; !replaced && !s.withholds(name) {
			env = append(env, entry)
			delete(added, name)
		}
	}
	maps.Copy(added, s.env)
	for _, name := range slices.Sorted(maps.Keys(added)) {
		env = append(env, name+"="+added[name])
	}
	return env
}

// localHost returns the server's host if it is this machine, or else "".
func (e endpoint) localHost() string {
	u, err := url.Parse(e.url)
	if err != nil {
		return ""
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	if ip.IsLoopback() || ip.IsUnspecified() || strings.EqualFold(u.Hostname(), "localhost") {
		return u.Hostname()
	}
	return ""
}

// bypassProxy adds a host to those that are reached directly. The agents send even loopback's requests,
// prompts and all, to HTTP_PROXY.
func (s agentSetup) bypassProxy(host string) {
	hosts := strings.FieldsFunc(os.Getenv("NO_PROXY")+","+os.Getenv("no_proxy"), isListSeparator)
	hosts = append(hosts, host)
	if slices.Contains(hosts, "*") { // some clients know it only alone
		hosts = []string{"*"}
	}
	slices.Sort(hosts)
	list := strings.Join(slices.Compact(hosts), ",")
	s.env["NO_PROXY"], s.env["no_proxy"] = list, list
}

func isListSeparator(r rune) bool { return strings.ContainsRune(", \t\"'", r) }
