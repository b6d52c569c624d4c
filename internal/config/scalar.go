package config

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode"
)

var (
	durationType = reflect.TypeFor[time.Duration]()
	booleans     = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}
)

// setScalar goes by the setting's type, not by YAML's guess, so quotes make no difference.
func setScalar(v reflect.Value, text string) error {
	// Space around a value is a slip, or the line break that ends a block. Space inside it is meant.
	text = strings.TrimSpace(text)
	ok := false
	switch {
	case v.Type() == durationType:
		d, err := time.ParseDuration(strings.ToLower(text))
		if err != nil && text != "" && strings.Trim(text, "0123456789.") == "" {
			return fmt.Errorf("%s has no unit: write %.20ss for seconds, or use m or h", quote(text), text)
		}
		ok = err == nil
		v.SetInt(int64(d))
	case v.Kind() == reflect.String:
		for _, r := range text {
			if r == unicode.ReplacementChar || !unicode.IsPrint(r) && r != '\t' && r != '\n' {
				return fmt.Errorf("%s holds the stray character %U: retype it, and save the file as UTF-8", quote(text), r)
			}
		}
		ok = true
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		var b bool
		b, ok = booleans[strings.ToLower(text)]
		v.SetBool(b)
	case v.CanInt():
		i, err := strconv.ParseInt(text, 10, v.Type().Bits())
		ok = err == nil
		v.SetInt(i)
	case v.CanUint():
		u, err := strconv.ParseUint(text, 10, v.Type().Bits())
		ok = err == nil
		v.SetUint(u)
	}
	if !ok {
		return fmt.Errorf("found %s, want %s", quote(text), describe(v.Type()))
	}
	return nil
}

// describe says what a setting of this type looks like.
func describe(t reflect.Type) string {
	switch {
	case t == durationType:
		return "a duration such as 30s, 5m or 1h30m"
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Uint16:
		return "a port from 1 to 65535"
	case t.Kind() == reflect.Int:
		return "a whole number"
	case t.Kind() == reflect.Slice:
		return `a list, as [a, b] or as lines that begin with "- "`
	}
	return `lines of "key: value", with keys from ` + keyList(t)
}
