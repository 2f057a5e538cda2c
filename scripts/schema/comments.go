package main

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"strings"
)

const module = "github.com/ratewatch/ratewatch/"

// comments reads the doc comments of struct fields from the source.
type comments struct {
	checkout string
	packages map[string]map[string]string // by import path, then by Type.Field
}

func (c *comments) of(t reflect.Type, field string) (string, error) {
	if c.packages[t.PkgPath()] == nil {
		found, err := readPackage(filepath.Join(c.checkout, strings.TrimPrefix(t.PkgPath(), module)))
		if err != nil {
			return "", err
		}
		c.packages[t.PkgPath()] = found
	}
	comment := c.packages[t.PkgPath()][t.Name()+"."+field]
	if comment == "" {
		return "", errors.New("a setting needs a doc comment")
	}
	return comment, nil
}

func readPackage(dir string) (map[string]string, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	found := map[string]string{}
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		var owner string
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.TypeSpec:
				owner = node.Name.Name
			case *ast.Field:
				if node.Tag != nil && len(node.Names) == 1 {
					found[owner+"."+node.Names[0].Name] = strings.Join(strings.Fields(node.Doc.Text()), " ")
				}
			}
		}
	}
	return found, nil
}
