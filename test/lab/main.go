// Package lab runs a real Kubernetes cluster on one Linux machine, with no container engine and no VM.
//
// A node is a set of namespaces with systemd as PID 1, so `systemctl poweroff` goes through a real logind and ends that
// node only. The tests themselves run on the lab's network, at HostIP, which has no route to anywhere else.
//
// Environment:
//
//	NODEAGENT_LAB_DIR        where downloads and logs are kept (default /var/tmp/nodeagent-lab)
//	NODEAGENT_LAB_KEEP_LOGS  if set, keep the logs of tests that pass too
package lab

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"testing"
)

// The test binary runs itself again for each stage, and finds its stage in stageEnv.
const (
	stageEnv   = "NODEAGENT_LAB_STAGE"
	stageInit  = "init"  // PID 1 of the lab's namespaces
	stageTests = "tests" // its child, which runs the tests
	stageNode  = "node"  // PID 1 of a node, until it becomes systemd
)

// MainOptions are the settings shared by all tests of a package.
type MainOptions struct {
	// Images are paths of archives that every node imports, beside BackendImage and BusyboxImage.
	Images []string
	// OldSystemdTest names the test that sets Options.OldSystemd. Its nodes are installed only if it is to run.
	OldSystemdTest string
}

// Main runs the tests inside the lab's namespaces, then exits. Call it from TestMain.
// Whatever TestMain does before this call is done several times, and outside the lab.
func Main(m *testing.M, opts MainOptions) {
	var code int
	var err error
	switch os.Getenv(stageEnv) {
	case stageInit:
		code, err = runInit()
	case stageTests:
		code = m.Run()
	case stageNode:
		err = becomeNode()
	default:
		code, err = launch(m, opts)
	}
	if err != nil {
		say("%v", err)
		code = 1
	}
	os.Exit(code)
}

func launch(m *testing.M, opts MainOptions) (int, error) {
	flag.Parse()
	if flag.Lookup("test.list").Value.String() != "" {
		return m.Run(), nil
	}
	if err := checkMachine(); err != nil {
		if os.Getenv("CI") == "true" {
			return 0, err
		}
		say("SKIPPED every lab test: %v", err)
		return 0, nil
	}
	images, err := prepare(opts.Images, isToRun(opts.OldSystemdTest))
	if err != nil {
		return 0, err
	}
	return runSandbox(images)
}

func isToRun(test string) bool {
	withoutSubtests := regexp.MustCompile(`/[^|]*`).ReplaceAllString(flag.Lookup("test.run").Value.String(), "")
	matches, _ := regexp.MatchString(withoutSubtests, test) // go test reports a bad pattern
	return matches
}

func checkMachine() error {
	if runtime.GOOS != "linux" {
		return fmt.Errorf("the lab needs Linux, and this is %s: use a Linux virtual machine", runtime.GOOS)
	}
	if os.Geteuid() != 0 {
		return errors.New(`the lab needs root, to make namespaces and cgroups: run it under sudo env "PATH=$PATH"`)
	}
	return nil
}

func say(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "lab: "+format+"\n", args...)
}
