//go:build unix

package main

import "syscall"

// becomeProcess replaces this process, so that signals, the terminal and the exit status are the program's own.
func becomeProcess(program string, args, env []string) error {
	return syscall.Exec(program, append([]string{program}, args...), env)
}
