package api

// Doctor is the result of checking one node.
type Doctor struct {
	Node   string  `json:"node"`
	Checks []Check `json:"checks"`
}

// Check is one finding. Several can have the same name.
type Check struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	// Message says what was found, and Fix what to do about a warning or a failure.
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Result is how a check came out.
type Result string

// The results of a check.
const (
	CheckPassed Result = "pass"
	// CheckWarned means that drains are slower, or that the check could not be made.
	CheckWarned Result = "warn"
	// CheckFailed means that a drain would lose requests, or would not happen.
	CheckFailed Result = "fail"
	// CheckSkipped means that the check does not apply to this node or these settings.
	CheckSkipped Result = "skip"
)

// Count returns how many checks came out so.
func (d Doctor) Count(result Result) int {
	count := 0
	for _, check := range d.Checks {
		if check.Result == result {
			count++
		}
	}
	return count
}

// Failed reports whether any check failed.
func (d Doctor) Failed() bool { return d.Count(CheckFailed) > 0 }
