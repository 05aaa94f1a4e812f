package subnet

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

var errWire = errors.New("it is damaged protobuf")

// message is a protobuf message as a list of fields. Those that are not set
// keep their bytes and their order.
type message []wireField

type wireField struct {
	number protowire.Number
	kind   protowire.Type
	// encoded is the whole field, tag included.
	encoded []byte
	// payload is set for a length-delimited field, and varint for a varint.
	payload []byte
	varint  uint64
}

func parseMessage(data []byte) (message, error) {
	var m message
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return nil, errWire
		}
		f := wireField{number: number, kind: kind, encoded: data[:size]}
		_, _, tag := protowire.ConsumeTag(data)
		switch kind {
		case protowire.BytesType:
			f.payload, _ = protowire.ConsumeBytes(data[tag:])
		case protowire.VarintType:
			f.varint, _ = protowire.ConsumeVarint(data[tag:])
		case protowire.Fixed32Type, protowire.Fixed64Type, protowire.StartGroupType, protowire.EndGroupType:
			// No field that Quorate reads has these types, so their bytes are enough.
		}
		m, data = append(m, f), data[size:]
	}
	return m, nil
}

func (m message) encode() []byte {
	var data []byte
	for _, f := range m {
		data = append(data, f.encoded...)
	}
	return data
}

// last is the occurrence of a field that counts, or a zero field.
func (m message) last(number protowire.Number) wireField {
	for _, f := range slices.Backward(m) {
		if f.number == number {
			return f
		}
	}
	return wireField{}
}

func (m message) text(number protowire.Number) string { return string(m.last(number).payload) }

func (m message) all(number protowire.Number) [][]byte {
	var payloads [][]byte
	for _, f := range m {
		if f.number == number {
			payloads = append(payloads, f.payload)
		}
	}
	return payloads
}

// child parses a nested message. Protobuf merges one that occurs more than once.
func (m message) child(number protowire.Number) (message, error) {
	if slices.ContainsFunc(m, func(f wireField) bool { return f.number == number && f.kind != protowire.BytesType }) {
		return nil, errWire
	}
	return parseMessage(slices.Concat(m.all(number)...))
}

func (m message) without(numbers ...protowire.Number) message {
	return slices.DeleteFunc(slices.Clone(m), func(f wireField) bool { return slices.Contains(numbers, f.number) })
}

// with sets a length-delimited field, in the place that its number gives it.
func (m message) with(number protowire.Number, payload []byte) message {
	encoded := protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), payload)
	m = m.without(number)
	i := slices.IndexFunc(m, func(f wireField) bool { return f.number > number })
	if i < 0 {
		i = len(m)
	}
	return slices.Insert(m, i, wireField{number: number, kind: protowire.BytesType, encoded: encoded, payload: payload})
}

func (m message) withText(number protowire.Number, text string) message {
	return m.with(number, []byte(text))
}

func appendVarintField(data []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(data, number, protowire.VarintType), value)
}
