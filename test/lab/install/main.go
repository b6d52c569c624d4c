// Command install fetches what the lab needs, so that the first test does not spend its time limit on it.
package main

import (
	"fmt"
	"os"

	"github.com/nodeagent/nodeagent/test/lab"
)

func main() {
	if err := lab.Install(); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}
