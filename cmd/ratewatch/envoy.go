package main

type envoyCommands struct{}
