package main

type deliveryCommands struct{}
