package awsfake

import (
	"math/rand/v2"
	"path"
	"testing"
)

func TestWildcardsAgreeWithPathMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(letters string) (s string) {
		for range random.IntN(7) {
			s += string(letters[random.IntN(len(letters))])
		}
		return s
	}
	for range 20000 {
		pattern, s := word("ab*?"), word("ab")
		if want, _ := path.Match(pattern, s); matches(pattern, s) != want {
			t.Fatalf("matches(%q, %q) is not %v", pattern, s, want)
		}
	}
}

// A part that was silently ignored would let a wrong policy pass.
func TestUnsupportedPoliciesAreRefused(t *testing.T) {
	for _, rest := range []string{
		`"NotResource": "x"`,
		`"Condition": {"ArnLike": {"aws:ResourceTag/a": "x"}}`,
		`"Condition": {"StringEquals": {"aws:SourceVpc": "x"}}`,
	} {
		if _, err := parsePolicy(`{"Statement": {"Effect": "Allow", "Action": "*", "Resource": "*", ` + rest + `}}`); err == nil {
			t.Errorf("accepted %s", rest)
		}
	}
}

func FuzzParsePolicy(f *testing.F) {
	f.Add(`{"Statement": [{"Effect": "Allow", "Action": ["a:*"], "Resource": "*", "Condition": {"Null": {"aws:ResourceTag/a": "true"}}}]}`)
	f.Fuzz(func(t *testing.T, document string) {
		if p, err := parsePolicy(document); err == nil && p.allows("a:b", "c", nil) && len(p.Statement) == 0 {
			t.Error("an empty policy allows a call")
		}
	})
}
