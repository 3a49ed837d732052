"""Norma"""
