package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/toolmux/toolmux/internal/builtin/patch"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// Write makes content the text of a file. One that exists keeps its encoding and
// its line ends.
func (w *Workspace) Write(ctx context.Context, path, content string) error {
	return w.change(ctx, func(tx *transaction) error {
		f, err := tx.file(path)
		if err != nil {
			return err
		}
		if old := textfile.Decode(f.data); !textfile.IsBinary(old) {
			if strings.Contains(old, "\n") {
				content = textfile.WithLineEnd(content, textfile.LineEnd(old))
			}
			f.data = textfile.FormatOf(f.data).Encode(content)
		} else {
			f.data = []byte(content)
		}
		f.exists = true
		return nil
	})
}

// Edit replaces the one place where a file has the text old, or all of them, and
// returns their number. LF and CRLF match each other.
func (w *Workspace) Edit(ctx context.Context, path, old, replacement string, all bool) (count int, err error) {
	old, replacement = textfile.LF(old), textfile.LF(replacement)
	if old == "" || old == replacement {
		return 0, errors.New("oldString must not be empty, nor the same as newString")
	}
	err = w.change(ctx, func(tx *transaction) error {
		f, err := tx.existing(path)
		if err != nil {
			return err
		}
		return f.editText(func(text string) (edited string, err error) {
			edited, count, err = replace(text, old, replacement, all)
			return edited, err
		})
	})
	return count, err
}

// replace looks for old in text as if all its line ends were LF, and keeps the bytes
// around each match.
func replace(text, old, replacement string, all bool) (string, int, error) {
	flat := textfile.LF(text)
	count := strings.Count(flat, old)
	replacement = textfile.WithLineEnd(replacement, textfile.LineEnd(text))
	switch {
	case count == 0:
		return "", 0, errors.New("oldString was not found; it must match exactly, with its indentation")
	case !all && strings.Contains(flat[strings.Index(flat, old)+1:], old): // the two may overlap
		return "", 0, fmt.Errorf("oldString is ambiguous: it is in %d places; include more of the text around it, or set replaceAll", max(count, 2))
	case int64(count)*int64(len(replacement)-len(old)) > maxFileSize:
		return "", 0, errTooLarge
	}
	// take consumes the part of text that is n bytes of flat.
	take := func(n int) (part string) {
		i := 0
		for ; n > 0; i++ {
			if !strings.HasPrefix(text[i:], "\r\n") {
				n--
			}
		}
		part, text = text[:i], text[i:]
		return part
	}
	var out strings.Builder
	for range count {
		var before string
		before, flat, _ = strings.Cut(flat, old)
		out.WriteString(take(len(before)))
		out.WriteString(replacement)
		take(len(old))
	}
	return out.String() + text, count, nil
}

// editText changes a file's text and keeps its encoding.
func (f *file) editText(edit func(string) (string, error)) error {
	text, format := textfile.Decode(f.data), textfile.FormatOf(f.data)
	if textfile.IsBinary(text) || !bytes.Equal(format.Encode(text), f.data) {
		return fmt.Errorf("%s is not a text file", f.name)
	}
	text, err := edit(text)
	if err != nil {
		return fmt.Errorf("%s: %w", f.name, err)
	}
	f.data = format.Encode(text)
	return nil
}

// Patch applies all of the changes or none.
func (w *Workspace) Patch(ctx context.Context, changes []patch.Change) error {
	return w.change(ctx, func(tx *transaction) error {
		for _, c := range changes {
			if err := tx.patch(c); err != nil {
				return err
			}
		}
		return nil
	})
}

func (tx *transaction) patch(c patch.Change) error {
	switch c.Kind {
	case patch.Add:
		return tx.create(c.Path, &file{data: []byte(c.Content)})
	case patch.Delete:
		return tx.remove(c.Path)
	}
	f, err := tx.existing(c.Path)
	if err != nil {
		return err
	}
	edited := *f
	if c.Hunks != nil {
		if err := edited.editText(func(text string) (string, error) { return patch.Apply(text, c.Hunks) }); err != nil {
			return err
		}
	}
	if c.MoveTo == "" {
		*f = edited
		return nil
	}
	if err := tx.remove(c.Path); err != nil {
		return err
	}
	return tx.create(c.MoveTo, &edited)
}
