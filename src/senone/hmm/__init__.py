"""Topologies, decision trees and transition models."""
