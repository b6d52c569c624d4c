package config

import (
	"strconv"
	"strings"
)

// Turns limits how many nodes leave at the same time.
type Turns struct {
	// AtOnce is a number of nodes, or a share of them such as "25%".
	AtOnce string `yaml:"atOnce"`
}

func (t Turns) parse() (n int, isShare, ok bool) {
	digits, isShare := strings.CutSuffix(t.AtOnce, "%")
	n, err := strconv.Atoi(strings.TrimSpace(digits))
	return n, isShare, err == nil && n >= 1 && (n <= 100 || !isShare)
}

// Limit is how many of so many nodes may leave at once. It is at least one.
func (t Turns) Limit(nodes int) int {
	n, isShare, _ := t.parse()
	if isShare {
		n = nodes * n / 100
	}
	return max(n, 1)
}
