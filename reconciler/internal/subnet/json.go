package subnet

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// jsonObject leaves values unparsed, so that those it does not set are written back as they came.
type jsonObject map[string]json.RawMessage

func parseObject(value []byte) (jsonObject, error) {
	var object jsonObject
	err := json.Unmarshal(value, &object)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("not JSON: %w", syntax)
	}
	if err != nil || object == nil {
		return nil, errors.New("not a JSON object")
	}
	return object, nil
}

// jsonProblem words a decoding error without Go's type names.
func jsonProblem(err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return fmt.Errorf("not JSON: %w", err)
	case wrong.Field == "":
		return errors.New("not a JSON object")
	default:
		return fmt.Errorf("%s cannot be a JSON %s", wrong.Field, wrong.Value)
	}
}

// child returns a nested object, which is empty if it is missing or null.
func (o jsonObject) child(key string) (jsonObject, error) {
	if raw := o[key]; raw != nil && string(raw) != "null" {
		child, err := parseObject(raw)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		return child, nil
	}
	return jsonObject{}, nil
}

func (o jsonObject) setString(key, value string) {
	o[key], _ = json.Marshal(value) // Every string can be marshalled.
}

// setChild stores a nested object.
func (o jsonObject) setChild(key string, child jsonObject) (err error) {
	o[key], err = json.Marshal(child)
	return err
}

// deleteFold removes every spelling of a key, for an owner that reads JSON without regard to case.
func (o jsonObject) deleteFold(key string) {
	for have := range o {
		if strings.EqualFold(have, key) {
			delete(o, have)
		}
	}
}
