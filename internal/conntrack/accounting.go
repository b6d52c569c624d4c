package conntrack

import (
	"errors"
	"os"
	"slices"
)

var accountingSettings = []string{"acct", "timestamp"}

// AccountingOff names the settings that EnableAccounting would turn on.
func AccountingOff() (names []string) {
	for _, name := range accountingSettings {
		if _, err := os.Stat(sysctlPrefix + name); err == nil && sysctl(name) == 0 {
			names = append(names, name)
		}
	}
	return names
}

// DisableAccounting turns those settings off again, and passes over any other name.
func DisableAccounting(names []string) (err error) {
	for _, name := range accountingSettings {
		if slices.Contains(names, name) && sysctl(name) != 0 {
			err = errors.Join(err, os.WriteFile(sysctlPrefix+name, []byte("0"), 0o644))
		}
	}
	return err
}
