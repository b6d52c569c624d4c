package config

import (
	"errors"
	"io"
)

func Read(string, io.Reader) (Config, error) { return Config{}, errors.ErrUnsupported }

func Load(string) (Config, error)    { return Config{}, errors.ErrUnsupported }
func Parse([]byte) (Config, error)   { return Config{}, errors.ErrUnsupported }
func (Config) Validate() error       { return errors.ErrUnsupported }
func (Config) YAML() ([]byte, error) { return nil, errors.ErrUnsupported }
