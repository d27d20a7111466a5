package main

import (
	"os"
	"os/exec"
	"os/signal"
)

// becomeProcess runs a program in this one's place, and exits with its status.
func becomeProcess(program string, args, env []string) error {
	// The console gives Ctrl-C to both processes, and it is the program's to act on.
	signal.Reset(os.Interrupt)
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	child := exec.Command(program, args...)
	child.Env, child.Stdin, child.Stdout, child.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	if err := child.Run(); child.ProcessState == nil {
		return err
	}
	os.Exit(child.ProcessState.ExitCode())
	return nil
}
