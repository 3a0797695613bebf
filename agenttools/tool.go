package agenttools

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// A Tool is a function that a model can call.
type Tool struct {
	Name, Description string
	InputSchema       json.RawMessage // a JSON Schema of type "object"

	// Call runs the tool. An error means that the sandbox failed or that ctx ended.
	Call func(ctx context.Context, input json.RawMessage) (Result, error)
}

// A Result is a tool's response to the model.
type Result struct {
	Text    string // valid UTF-8
	IsError bool   // the model can correct it: invalid input, a missing file, a script that failed
}

// NewTool returns a tool of your own, with the input validation of the others. Input is a
// struct of strings, numbers, booleans, and slices and structs of these. A field's json tag
// names a parameter, which is required unless it has omitzero, and its help tag describes it.
// An [*rfb.ValidationError] or an [*rfb.RemoteError] from call becomes a result with
// IsError, unless it matches [rfb.ErrNotFound] or [rfb.ErrStateLost].
func NewTool[Input any](name, description string, call func(context.Context, Input) (Result, error)) Tool {
	inputSchema := buildSchema(reflect.TypeFor[Input]())
	encoded, _ := json.Marshal(inputSchema) // a schema has no value that can fail
	return Tool{name, description, encoded, func(ctx context.Context, raw json.RawMessage) (result Result, err error) {
		var input Input
		if err = inputSchema.decodeInput(raw, &input); err == nil {
			result, err = call(ctx, input)
		}
		if err != nil {
			result, err = convertError(err)
		}
		result.Text = strings.ToValidUTF8(result.Text, "\uFFFD")
		return result, err
	}}
}

// A schema is the subset of JSON Schema that every model's API accepts.
type schema struct {
	Type                 string             `json:"type"`
	Description          string             `json:"description,omitzero"`
	Items                *schema            `json:"items,omitzero"`
	Properties           map[string]*schema `json:"properties,omitzero"`
	Required             []string           `json:"required,omitzero"`
	AdditionalProperties *bool              `json:"additionalProperties,omitzero"`
}

var schemaTypes = map[reflect.Kind]string{
	reflect.String: "string", reflect.Bool: "boolean", reflect.Int: "integer", reflect.Int64: "integer",
	reflect.Float64: "number", reflect.Slice: "array", reflect.Struct: "object",
}

func buildSchema(goType reflect.Type) *schema {
	s := &schema{Type: schemaTypes[goType.Kind()]}
	switch s.Type {
	case "":
		panic("agenttools: a parameter has the unsupported type " + goType.String())
	case "array":
		s.Items = buildSchema(goType.Elem())
	case "object":
		s.Properties, s.AdditionalProperties = map[string]*schema{}, new(false)
		for field := range goType.Fields() {
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "" {
				panic("agenttools: the field " + field.Name + " has no name in a json tag")
			}
			s.Properties[name] = buildSchema(field.Type)
			s.Properties[name].Description = field.Tag.Get("help")
			if !strings.Contains(options, "omitzero") {
				s.Required = append(s.Required, name)
			}
		}
	}
	return s
}

func (s *schema) decodeInput(raw []byte, input any) error {
	if raw = bytes.TrimSpace(raw); len(raw) == 0 || string(raw) == "null" {
		raw = []byte("{}")
	}
	var value any
	err := jsonv2.Unmarshal(raw, &value)
	if err == nil {
		if err := s.checkValue("", value); err != nil {
			return err
		}
		err = jsonv2.Unmarshal(raw, input)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return newInputError("the input is not valid JSON at byte %d: %.200v", syntax.ByteOffset, syntax.Err)
	}
	if semantic, ok := errors.AsType[*jsonv2.SemanticError](err); ok {
		return newInputError("%.200s is %.40s, which is out of range or not an integer", semantic.JSONPointer.LastToken(), semantic.JSONValue)
	}
	return err
}

// checkValue validates the parameter at name, or the entire input for "". A null is an absent parameter.
func (s *schema) checkValue(name string, value any) error {
	actualType := "null"
	if value != nil {
		actualType = cmp.Or(schemaTypes[reflect.TypeOf(value).Kind()], "object")
	}
	if actualType != s.Type && (actualType != "number" || s.Type != "integer") {
		return newInputError("%s has the type %s, expected %s", cmp.Or(name, "the input"), actualType, s.Type)
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			if err := s.Items.checkValue(fmt.Sprintf("%s[%d]", name, i), item); err != nil {
				return err
			}
		}
	case map[string]any:
		return s.checkMembers(strings.TrimPrefix(name+".", "."), value)
	}
	return nil
}

func (s *schema) checkMembers(prefix string, members map[string]any) error {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		property := s.Properties[name]
		if property == nil {
			return newInputError("unknown parameter %.80q; the parameters are %q", prefix+name, slices.Sorted(maps.Keys(s.Properties)))
		}
		if members[name] != nil {
			if err := property.checkValue(prefix+name, members[name]); err != nil {
				return err
			}
		}
	}
	for _, name := range s.Required {
		if members[name] == nil {
			return newInputError("the parameter %s%s is required", prefix, name)
		}
	}
	return nil
}
