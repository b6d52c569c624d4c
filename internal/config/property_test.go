package config

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
)

// eachValue visits every setting below v, also inside lists.
func eachValue(v reflect.Value, path string, visit func(path string, v reflect.Value)) {
	if v.Kind() == reflect.Struct {
		for f := range v.Type().Fields() {
			eachValue(v.FieldByIndex(f.Index), join(path, keyOf(f)), visit)
		}
		return
	}
	visit(path, v)
	for i := 0; v.Kind() == reflect.Slice && i < v.Len(); i++ {
		eachValue(v.Index(i), element(path, i), visit)
	}
}

// awkward are strings that YAML would take for something else.
var awkward = []string{"no", "null", "007", "1e3", "true", "2001-01-01", "!a", "a in (b, c)", "[::1]:80", ":80", "warn", "json", "a.b/c", "a  in  (b,  c)", "/a:  b #c"}

// randomConfig changes settings at random, and keeps each change that is valid.
func randomConfig(t *testing.T, random *rand.Rand) Config {
	_, c := sample(t)
	eachValue(reflect.ValueOf(&c).Elem(), "", func(_ string, v reflect.Value) {
		old := reflect.ValueOf(v.Interface())
		switch {
		case v.Type() == durationType:
			v.SetInt(random.Int64N(int64(time.Hour)))
		case v.CanInt():
			v.SetInt(random.Int64N(1000))
		case v.CanUint():
			v.SetUint(random.Uint64N(1 << 16))
		case v.Kind() == reflect.Bool:
			v.SetBool(random.IntN(2) == 0)
		case v.Kind() == reflect.String:
			v.SetString(awkward[random.IntN(len(awkward))])
		case v.Kind() == reflect.Slice && random.IntN(4) == 0:
			v.SetZero()
		}
		if c.check() != nil {
			v.Set(old)
		}
	})
	return c
}

var keyPattern = regexp.MustCompile(`(?m)^[ -]*(\w+):`)

func mustYAML(t *testing.T, c Config) string {
	t.Helper()
	text, err := c.YAML()
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestPrintedSettingsParseBack(t *testing.T) {
	for seed := range uint64(200) {
		c := randomConfig(t, rand.New(rand.NewPCG(seed, 0)))
		text := mustYAML(t, c)
		wantConfig(t, text, c)
		wantConfig(t, strings.ReplaceAll(keyPattern.ReplaceAllStringFunc(text, strings.ToUpper), "\n", "\r\n"), c)
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

func TestASlipInAnyKeyIsFoundAndCorrected(t *testing.T) {
	_, c := sample(t)
	text := mustYAML(t, c)
	random := rand.New(rand.NewPCG(1, 0))
	for _, at := range keyPattern.FindAllStringSubmatchIndex(text, -1) {
		key, line := text[at[2]:at[3]], 1+strings.Count(text[:at[2]], "\n")
		i := random.IntN(len(key) - 1)
		for _, typo := range []string{key[:i] + key[i+1:], key[:i] + "q" + key[i:], key[:i] + key[i+1:i+2] + key[i:i+1] + key[i+2:]} {
			if strings.EqualFold(typo, key) {
				continue
			}
			_, err := Read("", strings.NewReader(text[:at[2]]+typo+text[at[3]:]))
			if got := fmt.Sprint(err); !strings.HasPrefix(got, fmt.Sprintf("line %d: ", line)) || !strings.Contains(got, fmt.Sprintf("did you mean %q", key)) {
				t.Errorf("%s for %s: %v", typo, key, err)
			}
		}
	}
}

// This fails for a new duration or number until check has a line for it, under the right path.
func TestEveryQuantityHasBounds(t *testing.T) {
	_, c := sample(t)
	eachValue(reflect.ValueOf(&c).Elem(), "", func(path string, v reflect.Value) {
		if !v.CanInt() {
			return
		}
		defer v.SetInt(v.Int())
		for _, absurd := range []int64{-1, 1<<(v.Type().Bits()-1) - 1} {
			v.SetInt(absurd)
			if err := report("", c.check()); !strings.Contains(fmt.Sprint(err), path+": ") {
				t.Errorf("%s = %d: %v", path, absurd, err)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	text, _ := sample(f)
	for _, seed := range []string{text, "\xff\xfea\x00", "log: &a {<<: *a}", "nodeGroups: [{selector: '!a', timeout: 1m}]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, err := Read("", bytes.NewReader(data)); err == nil {
			wantConfig(t, mustYAML(t, c), c)
		} else if len(err.Error()) > 64<<10 {
			t.Errorf("an error of %d bytes", len(err.Error()))
		}
	})
}

func TestAValueIsKeptAndPrintedAsWritten(t *testing.T) {
	gaps := []string{" ", "  ", "     ", "\t", "\n", " \n", "\n  ", "\n\n", "\n\t"}
	pieces := append(strings.Split(`aé#:-'"\!&*[},|>%`, ""), gaps...)
	for seed := range uint64(150) {
		random, selector := rand.New(rand.NewPCG(seed, 0)), "!spot"
		for range random.IntN(20) {
			for _, word := range []string{",", "tier", "in", "(a,", "b)"} {
				selector += gaps[random.IntN(len(gaps))] + word
			}
		}
		path := "/"
		for range random.IntN(30) {
			path += pieces[random.IntN(len(pieces))]
		}
		path += "url"
		c, err := Read("", strings.NewReader(fmt.Sprintf("nodeGroups: [{selector: %q, timeout: 1m}]\nwebhook: {urlFile: %q}", selector, path)))
		if err != nil || c.NodeGroups[0].Selector != selector || c.Webhook.URLFile != path {
			t.Fatalf("seed %d: %q and %q became %q and %q: %v", seed, selector, path, c.NodeGroups, c.Webhook.URLFile, err)
		}
		wantConfig(t, mustYAML(t, c), c)
	}
}
