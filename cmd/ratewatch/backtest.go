package main

type backtestCommands struct{}
